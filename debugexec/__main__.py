import sys

from debugexec._cli.main import main

sys.exit(main())
