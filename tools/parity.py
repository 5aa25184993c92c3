"""Finds the layer at which two runs part. The same as `python -m packgrad.parity`."""

from packgrad.parity import main

if __name__ == "__main__":
    raise SystemExit(main())
