"""The operators behind `dnsd.ops`, each run by the chosen back end."""
