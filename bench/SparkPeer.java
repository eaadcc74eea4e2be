import java.util.Objects;
import java.util.Properties;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Spark as a peer. Prints how many rows it moved or files it rewrote, and in how many seconds. Arguments:
 *
 * <pre>
 * WAREHOUSE insert TABLE ROWS PARTITION_COLUMN [PROPERTY=VALUE ...]
 * WAREHOUSE compact SMALL_TABLE TABLE
 * </pre>
 */
public class SparkPeer {
  static String env(String name, String otherwise) {
    return Objects.requireNonNullElse(System.getenv(name), otherwise);
  }

  public static void main(String[] args) throws Exception {
    SparkSession spark = SparkSession.builder()
        .master("local[*]")
        .config("spark.log.level", "ERROR")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
        .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
        .config("spark.sql.catalog.lake.type", "hadoop")
        .config("spark.sql.catalog.lake.warehouse", args[0])
        .getOrCreate();
    String result = args[1].equals("insert") ? insert(spark, args) : compact(spark, args[2], args[3]);
    spark.stop();
    System.out.println(result);
  }

  /** The small table loads the classes that a session in use would have loaded already. */
  static String compact(SparkSession spark, String small, String table) {
    String call = "CALL lake.system.rewrite_data_files(table => '`bench.db`.%s', options => map('delete-file-threshold', '1'))";
    spark.sql(call.formatted(small));
    long started = System.nanoTime();
    Object files = spark.sql(call.formatted(table)).first().getAs("rewritten_data_files_count");
    return files + " " + (System.nanoTime() - started) / 1e9;
  }

  /** Appends a table over JDBC, with one connection for each core. */
  static String insert(SparkSession spark, String[] args) throws Exception {
    for (String table : new String[] {"warm", "events"}) {
      spark.sql("CREATE TABLE lake.bench." + table
          + " (event_id int, event_ts timestamp, event_details string, subsystem_id int) USING iceberg"
          + (args[4].isEmpty() ? "" : " PARTITIONED BY (" + args[4] + ")"));
    }
    for (int at = 5; at < args.length; at++)
      spark.sql("ALTER TABLE lake.bench.events SET TBLPROPERTIES ('" + args[at].replace("=", "' = '") + "')");
    // Loads the classes that a session in use would have loaded already.
    spark.sql("INSERT INTO lake.bench.warm VALUES (1, now(), '', 1)");

    long started = System.nanoTime();
    String url = "jdbc:postgresql://%s:%s/%s".formatted(env("PGHOST", "localhost"), env("PGPORT", "5432"), env("PGDATABASE", ""));
    Properties options = new Properties();
    options.put("user", env("PGUSER", System.getProperty("user.name")));
    options.put("driver", "org.postgresql.Driver");
    options.put("fetchsize", "10000");
    int cores = Runtime.getRuntime().availableProcessors();
    Dataset<Row> events = spark.read().jdbc(url, args[2], "event_id", 1, Long.parseLong(args[3]), cores, options);
    events.writeTo("lake.bench.events").append();
    double seconds = (System.nanoTime() - started) / 1e9;

    Object rows = spark.sql("SELECT summary['added-records'] FROM lake.bench.events.snapshots").first().get(0);
    return rows + " " + seconds;
  }
}
