"""`profile` and `demo`, on this machine or on remote devices."""
