"""What a head has changed, which operators run that, and whether the cases do."""
