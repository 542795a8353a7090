"""`python -m raymr`."""

import sys

from raymr.cli.main import main

sys.exit(main())
