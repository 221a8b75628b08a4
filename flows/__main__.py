import sys

from polyfuse.flows.cli import main

sys.exit(main())
