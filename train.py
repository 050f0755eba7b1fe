"""The same as `worldagent train`."""

import sys

from worldagent.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
