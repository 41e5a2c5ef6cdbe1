"""PostgreSQL through asyncpg. Sessions, the server and the watchdog run on the asyncio bridge."""
