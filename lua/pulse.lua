-- Reads a server's reign record, and replaces it if it is still as the caller last saw it.
-- A server without one has lost its keys, or is new: it gets a record with only a birth.
--
-- KEYS   reign record
-- ARGV   its life in ms; to replace it, also the text expected, the start of the reign
--        ('' for now) and all that follows that
-- Reply  {the record, the server's time in µs}

local key = KEYS[1]
local life, expected, start, rest = unpack(ARGV)
local now = string.format('%.0f', clock_us())

-- Always a write, for the WAIT that follows. It also lets a server that is out of memory accept the SET.
redis.call('PEXPIRE', key, life)
local stored = redis.pcall('GET', key)
local record = type(stored) == 'string' and string.match(stored, '^reign1 %d+')
if not record then
  record = 'reign1 ' .. now
elseif stored == expected then
  record = record .. ' ' .. (start == '' and now or start) .. ' ' .. rest
else
  record = stored
end
if record ~= stored then redis.call('SET', key, record, 'PX', life) end
return { record, now }
