import sys

from kiln_nb.cli import main

sys.exit(main())
