"""This package sets our scores beside the study's, and tests the study's claims."""
