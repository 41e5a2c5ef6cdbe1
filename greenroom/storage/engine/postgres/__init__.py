"""PostgreSQL through asyncpg. Only `driver.py` runs on trio; the rest runs on the asyncio bridge."""
