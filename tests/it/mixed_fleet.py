"""The redis-py member of the fleet in mixed_fleet.rs. It obeys one command a line."""

import sys
import time

import redis

url, key = sys.argv[1:]
client = redis.Redis.from_url(url)
lock = client.lock(key, timeout=60, sleep=0.002)


def count():
    increments = 0
    while not client.exists("stop"):
        with lock:
            value = int(client.get("counter"))
            time.sleep(0.001)
            client.set("counter", value + 1)
            client.rpush("turns", "redis-py")
        increments += 1
        time.sleep(0.02)
    return increments


commands = {"count": count, "try": lambda: lock.acquire(blocking=False), "release": lock.release}
print("ready", flush=True)
for line in sys.stdin:
    print("result", commands[line.strip()](), flush=True)
