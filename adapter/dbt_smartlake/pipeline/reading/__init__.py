"""What a load reads of its inputs, and what becomes of them afterwards."""
