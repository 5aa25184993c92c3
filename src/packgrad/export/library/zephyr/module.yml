# Written by packgrad. Delete this line to keep your changes when you export again.
build:
  cmake: .
