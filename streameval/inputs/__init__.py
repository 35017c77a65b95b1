"""What users hold, turned into a checked batch. All wording of refusals lives here."""
