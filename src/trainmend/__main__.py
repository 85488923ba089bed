"""`python -m trainmend`."""

from trainmend.commands.main import main

raise SystemExit(main())
