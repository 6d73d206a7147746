"""python -m weebill"""

import sys

from weebill.cli.main import main

sys.exit(main())
