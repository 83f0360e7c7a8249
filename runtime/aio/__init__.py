"""asyncio beside trio, in one thread. Start at `crossing.py`, and then read `stepping.py`."""
