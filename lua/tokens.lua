-- Reserves tokens for the plain `SET NX PX` acquires sent just ahead of it. Tokens need
-- only rise per key, so all of them share one range.
--
-- KEYS   token counter
-- ARGV   tokens wanted
-- Reply  {first token, count}

return { reserve_tokens(KEYS[1], tonumber(ARGV[1]), clock_us()) }
