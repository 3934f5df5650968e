"""What a fit returns: a path, its cross-validation, and single models."""
