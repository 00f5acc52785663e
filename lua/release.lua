-- Ends a batch of holds or waits, and passes each lock on.
--
-- This part frees the locks that nobody else wants. Only if others remain does the script go
-- on to set up the shared code and run release_contended.lua, which saves a lone call 1 µs.
--
-- KEYS   the locks, equal ones adjacent
-- ARGV   for each lock, the short record that its owner expects; then the prefix of the
--        wake-up channels
-- Reply  the positions, from 1, of the locks that their owner did not hold; 0 for none

local count = #KEYS
if count == 1 and redis.pcall('GET', KEYS[1]) == ARGV[1] then
  redis.call('DEL', KEYS[1])
  return 0
end

local uncontended, contended = {}, nil

for_each_key(count, function(key, value, first, last)
  if value == ARGV[first] and first == last then
    uncontended[#uncontended + 1] = key
  else
    contended = contended or {}
    contended[#contended + 1] = { key = key, value = value, first = first, last = last }
  end
end)

if #uncontended > 0 then redis.call('DEL', unpack(uncontended)) end
if not contended then return 0 end
