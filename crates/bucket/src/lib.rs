//! Objects in S3 or in a directory.
