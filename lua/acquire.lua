-- Takes a lock, claims one that was passed to this owner, or joins its queue.
--
-- KEYS   lock, token counter, `once` marker (only for a `once` call)
-- ARGV   owner, mode ('x', 's' or a number of permits), lease in ms, tokens wanted,
--        min_hold in ms, round (how many requests this owner has sent before),
--        listener ('' not to queue, '-' to queue without being woken),
--        tokens wanted in a wake-up (0 to claim instead), prefix of the wake-up channels
-- Reply  {GRANTED, first token, count} | {BUSY, ms until a holder expires}
--        | {FOREIGN, its PTTL} | {DONE, marker} | {OTHER_PERMITS, the holders' number}

local GRANTED, BUSY, FOREIGN, DONE, OTHER_PERMITS = 0, 1, 2, 3, 4
local key, counter, marker = KEYS[1], KEYS[2], KEYS[3]
local owner, mode, lease, wanted, min_hold, round, listener, wanted_in_push, channels = unpack(ARGV)

local lock = load(key)
local done = marker and redis.call('GET', marker)
if done then
  if lock then leave(lock, owner, counter, channels) end
  return { DONE, done }
end
if not lock then
  return { FOREIGN, redis.call('PTTL', key) }
end
if lock.count > 0 and mode ~= lock.mode and tonumber(mode) and tonumber(lock.mode) then
  local theirs = tonumber(lock.mode)
  leave(lock, owner, counter, channels)
  return { OTHER_PERMITS, theirs }
end

local granted = take_holder(lock, owner) or lock.waiters == '' and has_room(lock, mode)
if not granted then
  local before, _, after = split_at(lock.waiters, '\nW ' .. owner .. ' ')
  lock.waiters = before .. '\nW ' .. owner .. ' ' .. lock.now + QUEUE_LIFE .. ' ' .. mode .. ' '
    .. (wanted_in_push == '0' and QUEUE_LIFE or lease) .. ' ' .. wanted_in_push .. ' ' .. round .. ' '
    .. (listener == '' and '-' or listener) .. after
  -- Admitting only looks at the head, so long waits clear out the dead entries behind it.
  if round ~= '0' then lock.waiters = drop_expired(lock.waiters, lock.now) end
  admit_waiters(lock, counter, channels, owner)
  granted = take_holder(lock, owner)
end
if not granted then
  if listener == '' then drop_waiter(lock, owner) end
  save(lock)
  return { BUSY, lock.earliest - lock.now }
end

local first, count = reserve_tokens(counter, tonumber(wanted), lock.now_us)
local floor = min_hold == '0' and 0 or lock.now + min_hold
lock.mode = mode
-- With several tokens, which of them is in use is known only once a renewal says so.
add_holder(lock, owner, math.max(lock.now + lease, floor), 'h', count == 1 and string.format('%.0f', first) or '0', floor)
save(lock)
return { GRANTED, first, count }
