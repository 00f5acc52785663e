-- Removes a `once` marker, but only the one that the caller has seen, so that a request that
-- lands late spares the next run's. Markers are told apart by when they expire.
--
-- KEYS   `once` marker
-- ARGV   its expiry, as an earlier reply gave it; 0 at first
-- Reply  0 if there is none, 1 if it was removed, else its expiry in Unix ms

local marker, seen = KEYS[1], tonumber(ARGV[1])

local left = redis.call('PTTL', marker)
if left == -2 then return 0 end
local expires = math.floor(clock_us() / 1000) + left
-- PTTL and TIME do not read the clock at quite the same moment.
if left >= 0 and math.abs(expires - seen) > 2 then return expires end
return redis.call('DEL', marker)
