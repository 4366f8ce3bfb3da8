package dev.tablecast;

/** Describes a column. Its type is a name such as {@code int8}, {@code numeric(10,2)} or {@code text[]}. */
public record Column(String name, String type) {}
