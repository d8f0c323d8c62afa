"""What users have said of their images since the labels were made. The raw files never change."""
