"""`python -m cntk` is the `cntk` command."""

from cntk.cli.main import main

raise SystemExit(main())
