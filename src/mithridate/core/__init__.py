"""What both domains mean by the same word: parts, access, statistics, errors and limits."""
