-- The rest of release.lua: the locks that have a queue or other holders, or have gone.

local channels = ARGV[count + 1]
local not_held = {}

for _, run in ipairs(contended) do
  local leaving = {}
  for index = run.first, run.last do
    local owner = string.match(ARGV[index], '=([^ ]+)')
    leaving[owner] = { owner = owner, index = index }
  end
  local lock = load_to_leave(run.key, run.value)
  if lock then leave(lock, leaving, channels) end
  for _, leaver in pairs(leaving) do not_held[#not_held + 1] = leaver.index end
end
return not_held[1] and not_held or 0
