-- Reads locks for `inspect` and `list`. A value that is not ours stays on the server, since it
-- may be of any size.
--
-- KEYS   the locks
-- Reply  for each, its record ('' for a foreign value or none) and its PTTL

local found = {}
for index, key in ipairs(KEYS) do
  local value = redis.pcall('GET', key)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE', 1, true) then return value end
  local is_ours = type(value) == 'string' and string.sub(value, 1, 5) == 'lock1'
  found[index] = { is_ours and value or '', redis.call('PTTL', key) }
end
return found
