"""This package turns stored records into means, intervals and paired tests."""
