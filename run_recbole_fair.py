"""The same program as `recbole-fair`. Try: python run_recbole_fair.py --help"""

import sys

from recbole_fairness.cli import main

if __name__ == "__main__":
    sys.exit(main())
