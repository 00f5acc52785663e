-- Ends a batch of holds or waits, and passes each lock on.
--
-- KEYS   the locks, equal ones adjacent, then optionally the token counter
-- ARGV   for each lock, the short record that its owner expects; then the prefix of the
--        wake-up channels
-- Reply  the positions, from 1, of the locks that their owner did not hold

local count = #ARGV - 1
local counter, channels = KEYS[count + 1], ARGV[count + 1]
local uncontended, not_held = {}, {}

for_each_key(count, function(key, value, first, last)
  if value == ARGV[first] and first == last then
    uncontended[#uncontended + 1] = key
    return
  end
  local leaving = {}
  for index = first, last do
    local owner = string.match(ARGV[index], '=([^ ]+)')
    leaving[owner] = { owner = owner, index = index }
  end
  local lock = load_to_leave(key)
  if lock then leave(lock, leaving, counter, channels) end
  for _, leaver in pairs(leaving) do not_held[#not_held + 1] = leaver.index end
end)

if #uncontended > 0 then redis.call('DEL', unpack(uncontended)) end
return not_held
