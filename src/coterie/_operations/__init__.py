"""Looking after a store: reports of spend, removing old runs, erasing a person, backups and restoring."""
