"""The base station: serves an allocator and logs the allocations that break its limit."""
