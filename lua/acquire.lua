-- Takes a lock, claims one that was passed to this owner, or joins its queue.
--
-- KEYS   lock, token counter, `once` marker (only for a `once` call)
-- ARGV   owner, mode ('x', 's' or a number of permits), lease in ms, tokens wanted,
--        min_hold in ms, round (how many requests this owner has sent before),
--        listener ('' not to queue, '-' to queue without being woken),
--        prefix of the wake-up channels, whether to return the marker's value (1 or 0),
--        a recorded token that is to be replaced (0 for none)
-- Reply  {GRANTED, first token, count, NEW or REPEAT or SAME_TOKEN} | {BUSY, ms until a holder expires}
--        | {FOREIGN, its PTTL} | {DONE, marker} | {OTHER_PERMITS, the holders' number}
--        | {SPENT}, if this owner's hold has been revoked or finished

local GRANTED, BUSY, FOREIGN, DONE, OTHER_PERMITS, SPENT = 0, 1, 2, 3, 4, 5
local NEW, REPEAT, SAME_TOKEN = 0, 1, 2
local key, counter, marker = KEYS[1], KEYS[2], KEYS[3]
local owner, mode, lease, wanted, min_hold, round, listener, channels, replay, unwanted_token = unpack(ARGV)

local lock = load(key)

-- This owner's lease end, state and token, if it is a holder.
local function own_hold()
  local _, head_end = string.find(lock and lock.holders or '', '\nH ' .. owner .. ' ', 1, true)
  if head_end then return string.match(lock.holders, '^(%d+) (%a) (%d+)', head_end + 1) end
end

local function drop_own_hold()
  edit_holders(lock, { [owner] = true }, function() end)
end

local function give_up(reply)
  if lock and lock.stored then leave(lock, { [owner] = { owner = owner } }, channels) end
  return reply
end

-- This request may be landing late, after a retry of it has won. It must not end that hold,
-- nor bring it back once it has been revoked or finished.
local own_end, own_state, own_token = own_hold()

local done = marker and redis.call('GET', marker)
if done then
  local reply = { DONE, replay == '1' and done or '' }
  return own_token and own_token ~= '0' and reply or give_up(reply)
end
if not lock then return { FOREIGN, redis.call('PTTL', key) } end
if own_state == 'v' or own_end == '0' then return { SPENT } end

local passed_to_owner = own_end ~= nil
if passed_to_owner then drop_own_hold() end
if lock.count > 0 and mode ~= lock.mode and tonumber(mode) and tonumber(lock.mode) then
  return give_up({ OTHER_PERMITS, tonumber(lock.mode) })
end

if not ((passed_to_owner or lock.waiters == '') and has_room(lock, mode)) then
  local before, after = around_waiter(lock, owner)
  -- Its turn had come, but it has since changed to a mode that does not fit.
  if passed_to_owner then before, after = '', lock.waiters end
  lock.waiters = before .. '\nW ' .. owner .. ' ' .. lock.now + QUEUE_LIFE .. ' ' .. mode .. ' '
    .. QUEUE_LIFE .. ' 0 ' .. round .. ' ' .. (listener == '' and '-' or listener) .. after
  -- Admitting only looks at the head, so long waits clear out the expired places behind it.
  if round ~= '0' then
    lock.waiters = string.gsub(lock.waiters, '\nW [^ ]+ (%d+)[^\n]*', function(expires)
      return tonumber(expires) < lock.now and ''
    end)
  end
  local holders = lock.holders
  admit_waiters(lock, channels, owner)
  if lock.holders == holders or not own_hold() then
    if listener == '' then drop_waiter(lock, owner) end
    save(lock)
    return { BUSY, lock.earliest - lock.now }
  end
  drop_own_hold()
end

-- Always a write, so that a WAIT after a repeat covers the first grant too.
local first, count = reserve_tokens(counter, tonumber(wanted), lock.now_us)
-- A repeat keeps the recorded token. If it has landed late, a body is using that one.
local kind = passed_to_owner and REPEAT or NEW
if own_token and own_token ~= '0' and own_token ~= unwanted_token then
  first, count, kind = tonumber(own_token), 1, SAME_TOKEN
end
lock.mode = mode
-- With several tokens, which of them is in use is known only once a renewal says so.
local token = count == 1 and string.format('%.0f', first) or '0'
add_holder(lock, owner, lock.now + lease, token, min_hold == '0' and 0 or lock.now + min_hold)
-- It may have been passed the lock in another mode, which kept out waiters that fit beside this one.
admit_waiters(lock, channels)
save(lock)
return { GRANTED, first, count, kind }
