"""The driver: decides what to run, schedules it, records it and explains it."""
