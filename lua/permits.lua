-- Takes as many of a semaphore's free permits as there are new owners, without queueing.
-- One call for all, since each reads and writes a record that may be large.
--
-- KEYS   lock, token counter
-- ARGV   number of permits, lease in ms, tokens wanted for each owner, min_hold in ms, the owners
-- Reply  {how many of the owners got one, first token, tokens for each}

local FIRST_OWNER = 5
local mode, lease, wanted, min_hold = unpack(ARGV, 1, FIRST_OWNER - 1)

local lock = load(KEYS[1])
if not lock or lock.waiters ~= '' or lock.count > 0 and lock.mode ~= mode then return { 0, 0, 0 } end
local granted = math.min(#ARGV - FIRST_OWNER + 1, mode - lock.count)
if granted < 1 then return { 0, 0, 0 } end

local first, tokens = reserve_tokens(KEYS[2], granted * wanted, lock.now_us)
granted = math.min(granted, tokens)
local expires, floor = lock.now + lease, min_hold == '0' and 0 or lock.now + min_hold
local lines, expires_text, floor_text = { lock.holders }, tostring(expires), tostring(floor)
for index = 1, granted do
  local token = wanted == '1' and string.format('%.0f', first + index - 1) or '0'
  lines[index + 1] = holder_line(ARGV[FIRST_OWNER + index - 1], expires_text, 'h', token, floor_text)
  count_holder(lock, expires, floor)
end
lock.mode, lock.holders = mode, table.concat(lines)
save(lock)
return { granted, first, math.floor(tokens / granted) }
