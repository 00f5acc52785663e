-- Ends a batch of holds or waits, and passes each lock on.
--
-- KEYS   the locks, then optionally the token counter
-- ARGV   for each lock, the short record that its owner expects; then the prefix of the
--        wake-up channels
-- Reply  the positions, from 1, of the locks that their owner did not hold

local count = #ARGV - 1
local counter, channels = KEYS[count + 1], ARGV[count + 1]
local stored = redis.call('MGET', unpack(KEYS, 1, count))
local uncontended, not_held = {}, {}

for index = 1, count do
  local key = KEYS[index]
  if stored[index] == ARGV[index] then
    uncontended[#uncontended + 1] = key
  else
    local lock = stored[index] and load(key)
    if lock then allow_writes(key, lock) end
    if not (lock and leave(lock, string.match(ARGV[index], '=([^ ]+)'), counter, channels)) then
      not_held[#not_held + 1] = index
    end
  end
end

if #uncontended > 0 then redis.call('DEL', unpack(uncontended)) end
return not_held
