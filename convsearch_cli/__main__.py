import sys

from convsearch_cli.main import main

sys.exit(main())
