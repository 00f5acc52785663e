-- Shared: passing a lock to the processes that wait for it.

local function has_room(lock, mode)
  return lock.count == 0 or mode == lock.mode and (mode == 's' or lock.count < (tonumber(mode) or 1))
end

-- Passes the lock to the waiters at the head of the queue, and wakes them. Such a hold lasts
-- only as long as the waiter's place would have: its owner has to claim it for a full lease.
local function admit_waiters(lock, channels, caller)
  while lock.waiters ~= '' and has_room(lock, lock.mode) do
    local _, line_end, owner, expires, mode, listener =
      string.find(lock.waiters, '^\nW ([^ ]+) (%d+) (%w+) %d+ %d+ %d+ ([^\n]+)')
    expires = tonumber(expires)
    local alive = expires >= lock.now
    if alive and not has_room(lock, mode) then return end
    lock.waiters = string.sub(lock.waiters, line_end + 1)
    if alive then
      lock.mode = mode
      add_holder(lock, owner, expires, '0', 0)
      if owner ~= caller and listener ~= '-' then wake(lock, channels, owner, listener, '0') end
    end
  end
end

-- Ends the holds or waits of the owners that are keys of `leaving`, and takes out of it
-- those that were holders.
local function leave(lock, leaving, channels, keep_min_hold)
  edit_holders(lock, leaving, function(leaver, _, state, token, floor)
    leaving[leaver.owner] = nil
    if keep_min_hold then return 0, state, token, floor end
  end)
  for owner in pairs(leaving) do drop_waiter(lock, owner) end
  admit_waiters(lock, channels)
  save(lock)
end

-- Loads a lock in order to leave it. Always writes, even to a key that has gone, so that a
-- WAIT after a resent release covers the first one too.
local function load_to_leave(key, text)
  local lock = load(key, text)
  if lock and lock.stored then
    allow_writes(lock)
  elseif lock then
    -- The DEL is what lets a server that is out of memory accept the SET.
    redis.call('DEL', key)
    redis.call('SET', key, '', 'PX', '1')
    lock.stored = ''
  end
  return lock
end
