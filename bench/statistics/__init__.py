"""From stored records to means, intervals and paired tests."""
