"""The driver: decides what to run, schedules it, records it and explains it."""

import sys

from sweeper.released import Finder

sys.meta_path.insert(0, Finder())
