-- Shared: passing a lock to the processes that wait for it.

local function has_room(lock, mode)
  return lock.count == 0 or mode == lock.mode and (mode == 's' or lock.count < (tonumber(mode) or 1))
end

-- Makes holders of the waiters at the head of the queue, until their entries would have
-- lapsed. A waiter that asked for tokens gets them in the message; any other has to claim.
local function admit_waiters(lock, counter, channels, caller)
  while lock.waiters ~= '' do
    local _, line_end, owner, expires, mode, lease, wanted, round, listener =
      string.find(lock.waiters, '^\nW ([^ ]+) (%d+) (%w+) (%d+) (%d+) (%d+) ([^\n]+)')
    expires = tonumber(expires)
    local alive = expires >= lock.now
    if alive and not has_room(lock, mode) then return end
    lock.waiters = string.sub(lock.waiters, line_end + 1)
    if alive and owner ~= caller and listener ~= '-' then
      local tokens = '0 0'
      if counter and wanted ~= '0' then
        tokens = string.format('%.0f %d', reserve_tokens(counter, tonumber(wanted), lock.now_us))
      end
      wake(channels, owner, listener, round .. ' ' .. tokens .. ' ' .. lock.key)
    end
    if alive then
      lock.mode = mode
      add_holder(lock, owner, math.min(expires, lock.now + lease), 'h', '0', '0')
    end
  end
end

-- Ends a hold or a wait. Returns whether `owner` was a holder.
local function leave(lock, owner, counter, channels, keep_min_hold)
  local expires, _, token, floor = take_holder(lock, owner)
  if not expires then
    drop_waiter(lock, owner)
  elseif keep_min_hold and floor > lock.now then
    add_holder(lock, owner, floor, 'm', token, floor)
  end
  admit_waiters(lock, counter, channels)
  save(lock)
  return expires ~= nil
end
