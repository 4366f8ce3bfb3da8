<?xml version="1.0" encoding="UTF-8"?>
<!-- Describes the jar to Maven and Gradle. build.sh builds it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.tablecast</groupId>
  <artifactId>tablecast</artifactId>
  <version>0.1.0</version>
  <name>Tablecast</name>
  <description>Reads a live, memory-mapped copy of PostgreSQL tables</description>
  <licenses>
    <license>
      <name>Apache-2.0</name>
    </license>
  </licenses>
</project>
