-- Shared: the record that a lock's key holds. docs/architecture.md describes the format.
--
-- Holders and waiters stay text and are searched as text, so that an operation does not
-- pay for parsing the lines that it does not touch.

-- A queue entry that is not refreshed lapses after this many milliseconds.
local QUEUE_LIFE = 750

local function add_holder(lock, owner, expires, state, token, floor)
  lock.holders = lock.holders .. '\nH ' .. owner .. ' ' .. expires .. ' ' .. state .. ' ' .. token .. ' ' .. floor
  if lock.count == 0 or expires < lock.earliest then lock.earliest = expires end
  if lock.count == 0 or expires > lock.latest then lock.latest = expires end
  lock.count = lock.count + 1
end

local function drop_expired(lines, now, on_live)
  return (string.gsub(lines, '\n%u [^ ]+ (%d+)[^\n]*', function(expires)
    expires = tonumber(expires)
    if expires < now then return '' end
    if on_live then on_live(expires) end
  end))
end

local function recount_holders(lock)
  lock.count, lock.earliest, lock.latest = 0, math.huge, 0
  lock.holders = drop_expired(lock.holders, lock.now, function(expires)
    lock.count = lock.count + 1
    lock.earliest = math.min(lock.earliest, expires)
    lock.latest = math.max(lock.latest, expires)
  end)
end

-- Splits `lines` around the one that starts with `head`: before it, its other fields, after it.
local function split_at(lines, head)
  local start, head_end = string.find(lines, head, 1, true)
  if not start then return lines, nil, '' end
  local stop = string.find(lines, '\n', head_end, true) or #lines + 1
  return string.sub(lines, 1, start - 1), string.sub(lines, head_end + 1, stop - 1), string.sub(lines, stop)
end

-- Removes a holder and returns its expiry, state, token and floor. `recount_holders` is
-- left to `save`, since most callers put the holder back with a later expiry.
local function take_holder(lock, owner)
  local before, fields, after = split_at(lock.holders, '\nH ' .. owner .. ' ')
  if not fields then return nil end
  local expires, state, token, floor = string.match(fields, '(%d+) (%a) (%d+) (%d+)')
  expires = tonumber(expires)
  lock.holders, lock.count = before .. after, lock.count - 1
  if expires == lock.latest then lock.removed_latest = expires end
  return expires, state, token, tonumber(floor)
end

local function drop_waiter(lock, owner)
  local before, _, after = split_at(lock.waiters, '\nW ' .. owner .. ' ')
  lock.waiters = before .. after
end

-- Returns nil for a value that is not ours.
local function load(key)
  local text = redis.pcall('GET', key)
  if type(text) == 'table' then
    if string.find(text.err, 'WRONGTYPE', 1, true) then return nil end
    error(text)
  end
  local owner, token = string.match(text or '', '^lock1=([^ ]+) (%d+)$')
  -- Read before the clock, so that an expiry worked out from the two is never too early.
  local left = owner and redis.call('PTTL', key)
  local now_us = clock_us()
  local lock = {
    key = key, stored = text, now_us = now_us, now = math.floor(now_us / 1000),
    mode = 'x', count = 0, earliest = 0, latest = 0, holders = '', waiters = '',
  }
  if owner then
    if left < 0 then return nil end
    add_holder(lock, owner, lock.now + left, 'h', token, '0')
  elseif text then
    local _, header_end, mode, count, earliest, latest = string.find(text, '^lock1 (%w+) (%d+) (%d+) (%d+)')
    if not mode then return nil end
    local queue = string.find(text, '\nW ', header_end, true) or #text + 1
    lock.mode, lock.count, lock.earliest, lock.latest = mode, tonumber(count), tonumber(earliest), tonumber(latest)
    lock.holders, lock.waiters = string.sub(text, header_end + 1, queue - 1), string.sub(text, queue)
    if lock.earliest < lock.now then recount_holders(lock) end
  end
  lock.stored_latest = lock.latest
  return lock
end

-- The key expires with its last holder, and its queue with it.
local function save(lock)
  if lock.count > 1 and lock.removed_latest == lock.latest then recount_holders(lock) end
  if lock.count == 0 then
    if lock.stored then redis.call('DEL', lock.key) end
    return
  end
  local text
  if lock.count == 1 then
    local owner, expires, state, token, floor = string.match(lock.holders, '\nH ([^ ]+) (%d+) (%a) (%d+) (%d+)')
    lock.earliest, lock.latest = expires, expires
    if lock.mode == 'x' and lock.waiters == '' and state == 'h' and floor == '0' then
      text = 'lock1=' .. owner .. ' ' .. token
    end
  end
  text = text or 'lock1 ' .. lock.mode .. ' ' .. lock.count .. ' ' .. lock.earliest .. ' ' .. lock.latest
    .. lock.holders .. lock.waiters
  if text ~= lock.stored or tonumber(lock.latest) ~= lock.stored_latest then
    redis.call('SET', lock.key, text, 'PXAT', tostring(lock.latest))
  end
end

-- Out of memory, a server refuses SET only from a script that has not written yet.
-- Holders must still be able to renew and to leave.
local function allow_writes(key, lock)
  redis.call('PEXPIREAT', key, tostring(lock.stored_latest))
end

-- Publishing may be forbidden. Its count is not used: clusters and proxies report 0 for
-- messages that they do deliver.
local function wake(channels, owner, listener, message)
  redis.pcall('PUBLISH', channels .. string.sub(owner, 1, 32) .. listener, owner .. ' ' .. message)
end
