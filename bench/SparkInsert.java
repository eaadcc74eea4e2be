import java.util.Objects;
import java.util.Properties;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Spark appends a table over JDBC, with one connection for each core. Prints how many rows it moved, and in how many
 * seconds. Arguments: WAREHOUSE TABLE ROWS PARTITION_COLUMN [PROPERTY=VALUE ...]
 */
public class SparkInsert {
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
    for (String table : new String[] {"warm", "events"}) {
      spark.sql("CREATE TABLE lake.bench." + table
          + " (event_id int, event_ts timestamp, event_details string, subsystem_id int) USING iceberg"
          + (args[3].isEmpty() ? "" : " PARTITIONED BY (" + args[3] + ")"));
    }
    for (int at = 4; at < args.length; at++)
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
    Dataset<Row> events = spark.read().jdbc(url, args[1], "event_id", 1, Long.parseLong(args[2]), cores, options);
    events.writeTo("lake.bench.events").append();
    double seconds = (System.nanoTime() - started) / 1e9;

    Object rows = spark.sql("SELECT summary['added-records'] FROM lake.bench.events.snapshots").first().get(0);
    spark.stop();
    System.out.println(rows + " " + seconds);
  }
}
