import sys

from worldagent.cli import main

sys.exit(main())
