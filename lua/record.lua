-- Shared: the record that a lock's key holds. docs/architecture.md describes the format.
--
-- Holders and waiters stay text and are searched as text, so that an operation does not
-- pay for parsing the lines that it does not touch.

-- A place in the queue that is not refreshed expires after this many milliseconds.
local QUEUE_LIFE = 750

local function holder_line(owner, expires, state, token, floor)
  return '\nH ' .. owner .. ' ' .. expires .. ' ' .. state .. ' ' .. token .. ' ' .. floor
end

-- A holder counts until its lease has ended and its `min_hold` (the floor) has too.
local function count_holder(lock, expires, floor)
  if floor > expires then expires = floor end
  if expires < lock.now then return false end
  if lock.count == 0 or expires < lock.earliest then lock.earliest = expires end
  if lock.count == 0 or expires > lock.latest then lock.latest = expires end
  lock.count = lock.count + 1
  return true
end

local function add_holder(lock, owner, expires, token, floor)
  lock.holders = lock.holders .. holder_line(owner, expires, 'h', token, floor)
  count_holder(lock, expires, floor)
end

-- One pass over the holders, however many of them change. It drops the expired, and for
-- each owner in `chosen` calls `edit(chosen[owner], expires, state, token, floor)`, which
-- returns the last four anew, or nothing to drop the holder.
local function edit_holders(lock, chosen, edit)
  lock.count = 0
  lock.holders = string.gsub(lock.holders, '\nH ([^ ]+) (%d+) (%a) (%d+) (%d+)', function(owner, expires, state, token, floor)
    expires, floor = tonumber(expires), tonumber(floor)
    if not chosen[owner] then return not count_holder(lock, expires, floor) and '' end
    expires, state, token, floor = edit(chosen[owner], expires, state, token, floor)
    return expires and count_holder(lock, expires, floor) and holder_line(owner, expires, state, token, floor) or ''
  end)
end

-- The queue before an owner's place, and after it.
local function around_waiter(lock, owner)
  local start, head_end = string.find(lock.waiters, '\nW ' .. owner .. ' ', 1, true)
  if not start then return lock.waiters, '' end
  local stop = string.find(lock.waiters, '\n', head_end, true)
  return string.sub(lock.waiters, 1, start - 1), stop and string.sub(lock.waiters, stop) or ''
end

local function drop_waiter(lock, owner)
  local before, after = around_waiter(lock, owner)
  lock.waiters = before .. after
end

-- Returns nil for a value that is not ours. `text` saves reading the key again.
local function load(key, text)
  text = text or redis.pcall('GET', key)
  if type(text) == 'table' then
    if string.find(text.err, 'WRONGTYPE', 1, true) then return nil end
    error(text.err)
  end
  local owner, token = string.match(text or '', '^lock1=([^ ]+) (%d+)$')
  -- Read before the clock, so that an expiry worked out from the two is never too early.
  local left = owner and redis.call('PTTL', key)
  local now_us = clock_us()
  local lock = {
    key = key, stored = text, now_us = now_us, now = math.floor(now_us / 1000),
    mode = 'x', count = 0, earliest = 0, latest = 0, holders = '', waiters = '', stored_latest = 0,
  }
  if owner then
    if left < 0 then return nil end
    add_holder(lock, owner, lock.now + left, token, 0)
  elseif text then
    local _, header_end, mode, count, earliest, latest = string.find(text, '^lock1 (%w+) (%d+) (%d+) (%d+)')
    if not mode then return nil end
    local queue = string.find(text, '\nW ', header_end, true) or #text + 1
    lock.mode, lock.count, lock.earliest, lock.latest = mode, tonumber(count), tonumber(earliest), tonumber(latest)
    lock.holders, lock.waiters = string.sub(text, header_end + 1, queue - 1), string.sub(text, queue)
    if lock.earliest < lock.now then edit_holders(lock, {}) end
  end
  lock.stored_latest = lock.latest
  return lock
end

-- The key expires with its last holder, but a queue outlasts that, so that it keeps its order.
local function expiry(lock, latest)
  if lock.waiters ~= '' then latest = math.max(latest, lock.now + QUEUE_LIFE) end
  return string.format('%.0f', latest)
end

local function save(lock)
  if lock.count == 0 then
    if lock.stored then redis.call('DEL', lock.key) end
    return
  end
  local owner, token
  if lock.mode == 'x' and lock.waiters == '' then
    owner, token = string.match(lock.holders, '^\nH ([^ ]+) %d+ h (%d+) 0$')
  end
  local text = owner and 'lock1=' .. owner .. ' ' .. token
    or string.format('lock1 %s %d %.0f %.0f', lock.mode, lock.count, lock.earliest, lock.latest)
      .. lock.holders .. lock.waiters
  if text ~= lock.stored or lock.latest ~= lock.stored_latest then
    redis.call('SET', lock.key, text, 'PXAT', expiry(lock, lock.latest))
  end
end

-- Out of memory, a server refuses SET only from a script that has not written yet.
-- Holders must still be able to renew and to leave.
local function allow_writes(lock)
  redis.call('PEXPIREAT', lock.key, expiry(lock, lock.stored_latest))
end

-- Publishing may be forbidden. Its count is not used: clusters and proxies report 0 for
-- messages that they do deliver.
local function wake(lock, channels, owner, listener, wanted_token)
  local message = owner .. ' 0 ' .. wanted_token .. ' 0 ' .. lock.key
  redis.pcall('PUBLISH', channels .. string.sub(owner, 1, 32) .. listener, message)
end
