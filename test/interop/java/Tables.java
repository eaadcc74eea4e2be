import java.time.LocalDateTime;
import java.util.*;
import java.util.stream.LongStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.expressions.Literal;
import org.apache.iceberg.hadoop.*;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.types.Types;

/** `write WAREHOUSE` makes tables with Apache Iceberg's own writers. `read FOLDER...` prints each table's ids. */
public class Tables {
  static final Configuration HADOOP = new Configuration();
  static final Schema IDS = new Schema(Types.NestedField.required(1, "id", Types.LongType.get()));

  static OutputFileFactory files(Table table, FileFormat format) {
    return OutputFileFactory.builderFor(table, 0, 0).format(format).build();
  }

  static DataFile append(Table table, FileFormat format, Iterable<Record> rows) throws Exception {
    var factory = new GenericAppenderFactory(table.schema()).setAll(table.properties());
    var writer = factory.newDataWriter(files(table, format).newOutputFile(), format, null);
    try (writer) {
      writer.write(rows);
    }
    table.newAppend().appendFile(writer.toDataFile()).commit();
    return writer.toDataFile();
  }

  static List<Record> ids(LongStream ids) {
    return ids.<Record>mapToObj(id -> GenericRecord.create(IDS).copy("id", id)).toList();
  }

  static void deletes(Table table) throws Exception {
    var data = append(table, FileFormat.PARQUET, ids(LongStream.range(0, 300_000)));
    var small = append(table, FileFormat.PARQUET, ids(LongStream.range(300_000, 300_004)));
    var factory = new GenericAppenderFactory(IDS, table.spec(), new int[] {1}, IDS, null);
    var positions = factory.newPosDeleteWriter(files(table, FileFormat.PARQUET).newOutputFile(), FileFormat.PARQUET, null);
    try (positions) {
      positions.write(PositionDelete.<Record>create().set(small.location(), 0));
    }
    var keys = factory.newEqDeleteWriter(files(table, FileFormat.PARQUET).newOutputFile(), FileFormat.PARQUET, null);
    try (keys) {
      keys.write(ids(LongStream.of(2)));
    }
    table.newRowDelta().addDeletes(positions.toDeleteFile()).addDeletes(keys.toDeleteFile()).commit();

    table.updateProperties().set("format-version", "3").commit();
    var vectors = new BaseDVFileWriter(files(table, FileFormat.PUFFIN), path -> null);
    try (vectors) {
      // A sparse stretch, a dense one and a run: each kind of Roaring container.
      for (long at = 0; at < 300_000; at++)
        if (at < 65_536 ? at % 1000 == 1 : at < 131_072 ? at % 3 == 0 : at >= 140_000 && at < 299_999)
          vectors.delete(data.location(), at, table.spec(), null);
      for (long at : new long[] {0, 2}) vectors.delete(small.location(), at, table.spec(), null);
    }
    var delta = table.newRowDelta().validateFromSnapshot(table.currentSnapshot().snapshotId());
    vectors.result().deleteFiles().forEach(delta::addDeletes);
    delta.commit();
  }

  static void defaults(Table table) throws Exception {
    append(table, FileFormat.PARQUET, ids(LongStream.of(1)));
    table
        .updateSchema()
        .addRequiredColumn("price", Types.DecimalType.of(5, 2), Literal.of(new java.math.BigDecimal("1.50")))
        .addColumn("at", Types.TimestampNanoType.withoutZone())
        .addColumn("zoned", Types.TimestampNanoType.withZone())
        .commit();
    var at = LocalDateTime.parse("1969-12-31T23:59:59.123456789");
    var values =
        Map.<String, Object>of(
            "id", 2L, "price", new java.math.BigDecimal("9.99"), "at", at, "zoned", at.atOffset(java.time.ZoneOffset.UTC));
    append(table, FileFormat.PARQUET, List.of(GenericRecord.create(table.schema()).copy(values)));
  }

  static void write(String warehouse) throws Exception {
    try (var catalog = new HadoopCatalog(HADOOP, warehouse)) {
      java.util.function.BiFunction<String, Map<String, String>, Table> create =
          (name, properties) ->
              catalog.createTable(TableIdentifier.of("ns", name), IDS, PartitionSpec.unpartitioned(), properties);
      deletes(create.apply("deletes", Map.of("write.parquet.row-group-size-bytes", "100000")));
      defaults(create.apply("defaults", Map.of("format-version", "3")));
      for (var format : List.of(FileFormat.AVRO, FileFormat.ORC)) beyondSpark(catalog, format);
      zonedOrc(catalog);
      var gzipped = Map.of("write.metadata.compression-codec", "gzip", "write.parquet.compression-codec", "gzip");
      append(create.apply("gzipped", gzipped), FileFormat.PARQUET, ids(LongStream.of(1)));
      oldLists(catalog);
      for (String codec : List.of("snappy", "zstandard", "bzip2")) {
        var table = create.apply(codec, Map.of());
        append(table, FileFormat.PARQUET, ids(LongStream.of(1)));
        recompress(table.currentSnapshot().allManifests(table.io()).get(0).path(), codec);
      }
    }
  }

  /** The types that Spark lacks, and equality deletes, which it does not write. */
  static void beyondSpark(HadoopCatalog catalog, FileFormat format) throws Exception {
    var schema =
        new Schema(
            Types.NestedField.required(1, "id", Types.LongType.get()),
            Types.NestedField.optional(2, "time", Types.TimeType.get()),
            Types.NestedField.optional(3, "token", Types.UUIDType.get()),
            Types.NestedField.optional(4, "digest", Types.FixedType.ofLength(2)),
            Types.NestedField.optional(5, "at", Types.TimestampNanoType.withoutZone()));
    var name = TableIdentifier.of("ns", format.name().toLowerCase());
    var table = catalog.createTable(name, schema, PartitionSpec.unpartitioned(), Map.of("format-version", "3"));
    var at = LocalDateTime.parse("1969-12-31T23:59:58.123456789");
    var token = UUID.fromString("f79c3e09-677c-4bbd-a479-3f349cb785e7");
    var values = Map.<String, Object>of("time", at.toLocalTime().withNano(1000), "token", token, "digest", new byte[] {0, -1}, "at", at);
    var row = GenericRecord.create(schema).copy(values);
    append(table, format, List.of(row.copy("id", 1L), row.copy("id", 2L), row.copy("id", 3L, "token", null)));
    var key = schema.select("id", "token");
    var factory = new GenericAppenderFactory(schema, table.spec(), new int[] {1, 3}, key, null);
    var keys = factory.newEqDeleteWriter(files(table, format).newOutputFile(), format, null);
    try (keys) {
      for (long id : new long[] {1, 3}) keys.write(GenericRecord.create(key).copy("id", id));
      keys.write(GenericRecord.create(key).copy("id", 2L, "token", token));
    }
    table.newRowDelta().addDeletes(keys.toDeleteFile()).commit();
  }

  /** As Hive writes ORC: without field ids, and in the machine's time zone. */
  static void zonedOrc(HadoopCatalog catalog) throws Exception {
    var schema = new Schema(Types.NestedField.optional(1, "at", Types.TimestampType.withoutZone()));
    var table = catalog.createTable(TableIdentifier.of("ns", "zoned_orc"), schema);
    var path = new org.apache.hadoop.fs.Path(table.location(), "zoned.orc");
    var type = org.apache.orc.TypeDescription.fromString("struct<at:timestamp>");
    var zone = TimeZone.getDefault();
    TimeZone.setDefault(TimeZone.getTimeZone("America/New_York"));
    var batch = type.createRowBatch();
    try (var writer = org.apache.orc.OrcFile.createWriter(path, org.apache.orc.OrcFile.writerOptions(HADOOP).setSchema(type))) {
      var column = (org.apache.orc.storage.ql.exec.vector.TimestampColumnVector) batch.cols[0];
      for (var text : List.of("2025-03-09 01:59:59", "2025-03-09 03:00:00.5", "1960-07-01 12:00:00.25"))
        column.set(batch.size++, java.sql.Timestamp.valueOf(text));
      writer.addRowBatch(batch);
    }
    TimeZone.setDefault(zone);
    adopt(table, path.toString(), 3);
  }

  static void adopt(Table table, String location, long rows) {
    var mapping = org.apache.iceberg.mapping.MappingUtil.create(table.schema());
    table.updateProperties().set("schema.name-mapping.default", org.apache.iceberg.mapping.NameMappingParser.toJson(mapping)).commit();
    var data = DataFiles.builder(table.spec()).withInputFile(table.io().newInputFile(location)).withRecordCount(rows);
    table.newAppend().appendFile(data.build()).commit();
  }

  /** parquet-avro still writes the two-level lists of old, and no field ids. */
  static void oldLists(HadoopCatalog catalog) throws Exception {
    var item = org.apache.avro.SchemaBuilder.record("item").fields().requiredInt("x").endRecord();
    var avro =
        org.apache.avro.SchemaBuilder.record("row").fields()
            .name("numbers").type().array().items().intType().noDefault()
            .name("items").type().array().items(item).noDefault()
            .requiredLong("id").endRecord();
    var table = catalog.createTable(TableIdentifier.of("ns", "old_lists"), org.apache.iceberg.avro.AvroSchemaUtil.toIceberg(avro));
    var path = java.nio.file.Path.of(table.location().replaceFirst("^file:/*", "/"), "old.parquet");
    var file = new org.apache.parquet.io.LocalOutputFile(path);
    try (var writer = org.apache.parquet.avro.AvroParquetWriter.builder(file).withSchema(avro).build()) {
      var one = new org.apache.avro.generic.GenericRecordBuilder(item).set("x", 3).build();
      var row = new org.apache.avro.generic.GenericRecordBuilder(avro);
      writer.write(row.set("numbers", List.of(1, 2)).set("items", List.of(one)).set("id", 4L).build());
    }
    adopt(table, path.toString(), 1);
  }

  /** Iceberg itself always deflates manifests. Other writers do not. */
  static void recompress(String location, String codec) throws Exception {
    var file = new java.io.File(location.replaceFirst("^file:", ""));
    var bytes = new java.io.ByteArrayInputStream(java.nio.file.Files.readAllBytes(file.toPath()));
    try (var in = new org.apache.avro.file.DataFileStream<>(bytes, new org.apache.avro.generic.GenericDatumReader<>());
        var out = new org.apache.avro.file.DataFileWriter<>(new org.apache.avro.generic.GenericDatumWriter<>())) {
      out.setCodec(org.apache.avro.file.CodecFactory.fromString(codec)).create(in.getSchema(), file).appendAllFrom(in, true);
    }
  }

  public static void main(String[] args) throws Exception {
    HADOOP.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    if (args[0].equals("write")) write(args[1]);
    else
      for (String folder : List.of(args).subList(1, args.length)) {
        var ids = new ArrayList<Long>();
        for (Record row : IcebergGenerics.read(new HadoopTables(HADOOP).load(folder)).build()) ids.add((Long) row.getField("id"));
        Collections.sort(ids);
        System.out.println(ids);
      }
  }
}
