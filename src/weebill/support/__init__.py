"""What every part needs: errors, limits, files, photos and HTML pages."""
