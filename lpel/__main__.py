from lpel.cli.main import main

raise SystemExit(main())
