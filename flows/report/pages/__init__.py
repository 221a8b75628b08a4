"""What each job's report says: from findings to sentences, tables and charts."""
