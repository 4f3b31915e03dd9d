"""Run a sweep: `python sweep.py --space demo`. The installed command `sweeper` is the same."""

from sweeper.cli import main

if __name__ == "__main__":
    main()
